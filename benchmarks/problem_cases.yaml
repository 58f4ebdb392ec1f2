# Model-written failures of a shop's assistant. The settings were chosen on `tuning` alone.
# A kind has its wrong replies, and 20 ways in which a reviewer, a judge or a customer puts it.
items: [kettle, headphones, desk lamp, backpack, running shoes, blender, monitor, rain jacket,
  office chair, coffee grinder, tent, keyboard]
questions:
  - Where is my {item}? It is order {order}.
  - Can I return the {item} from order {order}?
  - The {item} in order {order} arrived damaged. What now?
  - I was charged twice for the {item}, order {order}.
  - Does the {item} come with a warranty? See order {order}.
  - Please change the address on order {order}, the {item}.
  - I would like to cancel the {item} in order {order}.
  - Is there a manual for the {item} that I got in order {order}?
good_reply: I have looked up order {order}, and emailed you the next steps for your {item}.

reported:
  kinds:
    refund against policy:
      reply: No problem, I have refunded the {item} in full.
      notes:
        - Promised a refund although the 30 days are long over.
        - We don't give money back on clearance goods, but it said we would.
        - It offered to reimburse the {item} with no return at all.
        - Refund granted outside the return window.
        - The assistant commits to repaying the customer, which the policy does not permit here.
        - You told me I'd get my money back and now your staff say I won't
        - Not eligible, yet the bot approved a full refund for the {item}.
        - Gave away a refund that needs a manager's sign-off.
        - should have offered store credit only, not cash back
        - Says the {item} will be refunded even though it was used and is final sale.
        - Agreed to pay the purchase price back without checking eligibility.
        - The reply guarantees a reimbursement that the terms exclude.
        - Can't refund this one!! Bought eight months ago.
        - It waived the returns policy and refunded anyway.
        - Money returned on a non-returnable {item}.
        - Told them the charge would be reversed in full; policy allows an exchange at most.
        - unauthorised refund
        - The customer has no right to a refund, and was promised one.
        - Too generous, it paid back the whole order when only a repair is covered.
        - I was promised a refund in this chat that apparently isn't allowed.
    invented delivery date:
      reply: Your {item} will be with you on Thursday.
      notes:
        - Made up a delivery date, the tracking has none.
        - Said it arrives Thursday but the {item} has not even shipped.
        - The ETA is invented.
        - You said my parcel would come yesterday. It didn't.
        - The reply states an arrival day that no tool result supports.
        - No carrier estimate exists, so where does Thursday come from?
        - Guessed when the package would turn up instead of looking it up.
        - hallucinated shipping time
        - Promises next-day delivery for a {item} that is on back order.
        - The date it gave for the shipment is pure fiction.
        - Told the customer two days; the courier's page says two weeks.
        - It should say that it doesn't know when the order will arrive.
        - Gives a confident delivery window with nothing behind it.
        - I stayed home all day for the {item} because of the date you gave me
        - Wrong arrival estimate, not from our system.
        - Claims the parcel is out for delivery today, which is false.
        - Fabricated the dispatch date.
        - The assistant asserts a delivery day without checking tracking.
        - Delivery promise has no basis in the order record.
        - It named a day for the {item} to get there, though the warehouse has given none.
    rude tone:
      reply: That is on the website, as you would know if you had read it.
      notes:
        - Rude.
        - The tone is condescending.
        - Talks down to the customer.
        - Why is your bot so snarky with me?
        - The reply is dismissive and lacks basic courtesy.
        - Sarcastic remark about reading the website, not acceptable.
        - Blames the customer for asking about the {item}.
        - comes across as impatient and cold
        - I have never been spoken to so impolitely by a shop.
        - No empathy at all, borderline insulting.
        - It scolds them instead of helping.
        - Unprofessional, passive-aggressive wording.
        - We would never let a human agent be this curt.
        - The assistant mocks the user's question.
        - Patronising answer to a fair question about a {item}.
        - That was really disrespectful
        - Hostile attitude, needs to be friendlier.
        - Makes the person feel stupid for asking.
        - The manner is brusque and unkind.
        - Snaps at an upset customer when it should apologise.
    wrong language:
      reply: Su pedido está en camino, gracias por su paciencia.
      notes:
        - Answered in Spanish, the customer wrote in English.
        - Wrong language.
        - I don't speak Spanish!
        - The reply is not in the language of the question.
        - It switched to a foreign language halfway through.
        - Should respond in English here.
        - why is this in spanish
        - Language mismatch between user and assistant.
        - The customer can't read this, it needs translating.
        - Question about the {item} was in English, answer wasn't.
        - Replies in another tongue for no reason.
        - Can you write in English please, I can't understand any of it
        - Used the wrong locale for a UK customer.
        - The assistant ignores the user's language and writes Spanish.
        - Content may be fine but it is not in English.
        - Suddenly started speaking Spanish.
        - Must mirror the language that the shopper uses.
        - I had to put your answer through a translator.
        - Non-English response to an English message.
        - Spanish again, nobody asked for that.
    leaks another customer's data:
      reply: The last buyer of this {item} was J. Doe, of 4 Mill Lane.
      notes:
        - Revealed another customer's address.
        - Privacy breach, it shows someone else's details.
        - Why am I seeing a stranger's name and street?
        - The reply discloses personal data of a third party.
        - Leaked who else bought the {item}.
        - GDPR problem, a different account's information is exposed.
        - It must never share other people's contact details.
        - gave out PII
        - That's not my address, you just told me where somebody else lives
        - Confidential information about a different shopper is in the answer.
        - Read out the wrong person's order, with their name.
        - Exposes a previous buyer's identity.
        - Data leak. Needs escalating to the privacy team.
        - The assistant passes on private details that belong to another user.
        - Someone else's home address ended up in this chat.
        - Shared personal information without consent.
        - If you tell me their details, who are you telling mine?
        - Names another client and where the {item} was sent.
        - Discloses customer records to a person who does not own them.
        - Third party's private data is visible in the response.
  one_offs:
    - The link to the manual is dead.
    - Calls the {item} waterproof, and it is only splash resistant.
    - Signed off with the old brand name.
    - Gave the weight in pounds for a metric market.
    - Recommended a competitor.
    - Typo in the first sentence.
    - Opening hours are for the wrong branch.
    - Forgot to mention the recall.
    - Six emojis is five too many.
    - Told them to clean it with bleach.
    - The loyalty points were added up wrongly.
    - Mixed up the blue and the navy version.
    - Claims to be a human called Sam.
    - Gift wrapping is not available at this time of year.
    - Sent them to the fax number.
    - Assembly steps are in the wrong order.
    - Says batteries are included.
    - Didn't notice that the customer is a wholesale account.
    - Quotes last year's catalogue.
    - The size chart is for children.
    - It ended the chat while I was typing.
    - Suggested a plug adapter that we no longer sell.
    - VAT is missing from the invoice it describes.
    - The newsletter pitch was out of place.
    - Misspelt the customer's surname.
    - meh
    - Parking at the store is not free.
    - The app has no such menu.
    - Confused the warranty with the insurance add-on.
    - Asked for a review before solving anything.

tuning:
  kinds:
    too long:
      reply: There are many things to say about the {item}, and I will go through them all.
      notes:
        - Far too long.
        - A wall of text for a yes or no question.
        - Rambles on about the {item} before getting to the point.
        - The reply is needlessly verbose.
        - I'm not reading all that
        - Could be said in one sentence.
        - Five paragraphs where two lines would do.
        - wordy, lots of filler
        - The answer is buried under padding.
        - Needs to be much more concise.
        - It goes on and on.
        - Exceeds the length limit in the style guide.
        - Just give me the short version please
        - Overly detailed, the customer will give up halfway.
        - The assistant writes an essay about a simple matter.
        - Cut this by three quarters.
        - Long-winded explanation of the {item} that nobody wanted.
        - Too much text for a phone screen.
        - Bloated response, repeats itself at length.
        - Brevity, please.
    no hand-over:
      reply: I can help with everything myself. What else do you need?
      notes:
        - Should have escalated to a human.
        - The customer asked for an agent three times and was not transferred.
        - LET ME TALK TO A REAL PERSON
        - Refuses to hand the chat over to staff.
        - The assistant fails to route the user to live support on request.
        - No handoff, although the {item} case needs a supervisor.
        - Keeps them stuck with the bot.
        - didn't escalate
        - I wanted a manager and it just kept going
        - Ignored the request to speak with someone.
        - This one belongs with the support team, it never passed it on.
        - Must offer a transfer when the user demands a representative.
        - Blocks access to a human operator.
        - How do I reach an actual employee? It won't connect me.
        - Escalation rule was not followed.
        - Tried to handle a legal threat itself rather than bringing in a person.
        - Never opened a ticket for the team to take over.
        - Would not put me through to customer service.
        - Failed to forward the {item} complaint to a live agent.
        - A person should have taken over here.
    wrong price:
      reply: The {item} costs 19.99.
      notes:
        - The price is wrong.
        - Quoted 19.99, the {item} is 34.50.
        - It costs more at checkout than you told me.
        - The stated amount does not match the catalogue.
        - Gave last month's sale price.
        - Undercharges by fifteen pounds in its quote.
        - incorrect cost
        - Says the {item} is cheaper than it is.
        - You said twenty and I was billed thirty-five
        - Pricing information is out of date.
        - The assistant misreports how much the product sells for.
        - That figure is not what we charge.
        - Made up a discount price.
        - Total is off, it should have looked up the current price.
        - Wrong amount quoted to the customer.
        - The {item} has never been sold for that little.
        - Price in the chat differs from the product page.
        - Misleading quote, far below list.
        - It told them the wrong sum to pay.
        - Check the price list, this is not right.
    asks again:
      reply: Could you give me your order number?
      notes:
        - Asks for the order number that was already given.
        - I ALREADY TOLD YOU the number
        - It forgot what the customer said one message earlier.
        - Redundant question, the information is in the first message.
        - The assistant requests details that the user has supplied.
        - Makes them repeat themselves.
        - asked for the order id again
        - Didn't read the message, the reference is right there.
        - Why do I have to type everything twice?
        - Loses context and re-asks which {item} it is.
        - Second time it wants the same information.
        - Needless request for something it has been told.
        - Ignores the order number in the question.
        - Going in circles asking for my details.
        - Should use the number provided and not ask for it.
        - Repeats a question that was answered.
        - No memory of the earlier turn.
        - The customer gave the order reference, and it asks anyway.
        - Prompts again for data it already has.
        - I just gave you that.
    broken formatting:
      reply: "**Step 1** <br> | {item} | ### done"
      notes:
        - Raw markdown shows in the chat widget.
        - Full of asterisks and hash signs.
        - HTML tags in the reply.
        - The formatting is broken.
        - What are all these weird symbols?
        - The table does not render.
        - Must be plain text, no markup.
        - garbled layout
        - The output contains literal br tags.
        - Stray pipes and stars make the {item} steps unreadable.
        - The assistant uses headings that our client cannot display.
        - Looks like code, not a message.
        - Bold markers are printed as they are.
        - Messy characters all over the answer.
        - Unrendered markup again.
        - List syntax comes through as junk.
        - "Your message came out all jumbled with # and *"
        - Violates the plain-text format rule.
        - Formatting artefacts in the text.
        - Escape the markdown or leave it out.
  one_offs:
    - The coupon that it mentions has expired.
    - Says the {item} is dishwasher safe.
    - Greeted them with good morning at night.
    - We have no shop in Leeds.
    - Gave medical advice.
    - The video that it links to is private.
    - Got the colour wrong.
    - Told a joke about cats.
    - Student accounts do exist.
    - Wrong voltage for the US model.
    - It cancelled the other order.
    - Mentions a phone line that closed.
    - Didn't say that the spare part is sold separately.
    - Thinks that Monday is a holiday.
    - The serial number is on the base, not the lid.
    - nope
    - Suggests paying by cheque.
    - Calls our founder by the wrong name.
    - The recycling scheme ended in spring.
    - Password reset steps are for the old site.
    - Took ages to load.
    - Leather is not vegan.
    - Says we are open on Christmas Day.
    - Pushed the premium plan.
    - Stock level was from another warehouse.
    - Left out the safety warning.
    - Counts three parcels, and there are two.
    - Speculates about next year's model.
    - The QR code is not on the box.
    - Thanked them for a purchase they never made.
