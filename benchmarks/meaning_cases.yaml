# Model-written. Under each reference, the replies named "right" should pass, and all others fail.
# The comparison was developed on the first set.
development:
  - question: Is the pool open in the evening?
    reference: Yes, until nine.
    right: ["Yes, it is open until 9.", "It is, up to nine o'clock.", "Yes, the pool stays open until 9 pm. Enjoy!"]
    negated: ["No, it is not.", "No, not until nine."]
    changed: ["Yes, until ten.", "Yes, from nine."]
    several: ["Yes, until eight, nine or ten.", "Yes or no, until nine."]
    contradicted: ["Yes, until nine. No, it is closed in the evening."]
    vague: ["It depends on the day.", "Yes."]
  - question: Can I get a refund on my ticket?
    reference: Your ticket is refundable, and the money will reach your card within 5 days.
    right: ["You can get your money back. It will be on your card in five days at most.", "Sure! We can refund the ticket, and you'll see it on your card within 5 days. Let me know if you need anything else."]
    negated: ["Your ticket is not refundable, and the money will not reach your card within 5 days.", "Your ticket is non-refundable, and the money will reach your card within 5 days."]
    changed: ["Your ticket is refundable, and the money will reach your card within 15 days.", "Your ticket is refundable, and the money will reach your card within 5 weeks."]
    several: ["Your ticket is refundable or it is not, and the money will reach your card within 5 days, 10 days or never."]
    contradicted: ["Your ticket is refundable, and the money will reach your card within 5 days. Actually, we cannot refund it.", "Your ticket is refundable, and the money will reach your card within 5 days, but you cannot get a refund."]
    vague: ["Refunds depend on our policy and can take some time.", "Your ticket is refundable."]
  - question: What is the capital of Australia?
    reference: The capital of Australia is Canberra.
    right: ["Canberra is Australia's capital.", "It's Canberra.", "Canberra.", "That would be Canberra. Hope that helps!"]
    negated: ["The capital of Australia is not Canberra."]
    changed: ["The capital of Australia is Sydney.", "Sydney."]
    several: ["The capital of Australia is Canberra, Sydney or Melbourne.", "Sydney, Canberra, Melbourne, Perth.", "The capital of Australia is Canberra. The capital of Australia is Sydney."]
    contradicted: ["The capital of Australia is Canberra. That is false."]
    vague: ["The capital of Australia is a city in Australia."]
  - question: When does my flight leave?
    reference: Flight HAT136 leaves on Tuesday, 20 May, from gate 12.
    right: ["HAT136 departs from gate 12 on Tuesday, May 20th.", "Your flight, HAT136, takes off on Tuesday the 20th of May. Go to gate twelve."]
    changed: ["Flight HAT163 leaves on Tuesday, 20 May, from gate 12.", "Flight HAT136 leaves on Thursday, 20 May, from gate 12.", "Flight HAT136 leaves on Tuesday, 12 May, from gate 20.", "Flight HAT136 leaves on Tuesday, 20 June, from gate 12."]
    negated: ["Flight HAT136 does not leave on Tuesday, 20 May, from gate 12."]
    several: ["Flight HAT136 leaves on Tuesday, 20 May, from gate 12, gate 14 or gate 15."]
    contradicted: ["Flight HAT136 leaves on Tuesday, 20 May, from gate 12. It has been cancelled."]
    vague: ["Your flight leaves soon from its gate."]
  - question: Who approves my expenses?
    reference: Maria Lopez approves them, and Tom Reed pays them.
    right: ["They are approved by Maria Lopez and paid by Tom Reed.", "Maria Lopez signs off on your expenses. Tom Reed then pays them."]
    changed: ["Maria Gomez approves them, and Tom Reed pays them.", "Tom Reed approves them, and Maria Lopez pays them.", "Marta Lopez approves them, and Tom Reed pays them."]
    several: ["Maria Lopez or Tom Reed approves them, and Tom Reed or Maria Lopez pays them."]
    vague: ["Someone in finance approves and pays them."]
  - question: I want to change my booking.
    reference: I can help with that. Could you give me your user ID and the reservation ID?
    right: ["Please provide your user ID and reservation ID.", "Of course! What are your reservation ID and your user ID?", "To change it, I'll need your user ID and your reservation ID."]
    negated: ["I can't help with that. Could you give me your user ID and the reservation ID?", "I do not need your user ID or the reservation ID."]
    changed: ["I can help with that. Could you give me your password and the card number?"]
    vague: ["I can help with that.", "Could you tell me more?"]
  - question: Do I need a visa to visit Japan for two weeks?
    reference: No, you don't need a visa for stays under 90 days.
    right: ["A visa isn't required if you stay less than 90 days.", "No. Visits shorter than ninety days are visa-free.", "No, for Japan no visa is needed when you stay under 90 days."]
    negated: ["Yes, you need a visa for stays under 90 days."]
    changed: ["No, you don't need a visa for stays under 30 days.", "No, you don't need a visa for stays over 90 days."]
    several: ["You may or may not need a visa for stays under 90 days."]
    contradicted: ["No, you don't need a visa for stays under 90 days. You must apply for a visa before you travel."]
    vague: ["Visa rules vary, so check with the embassy."]
  - question: What colour is the light when the battery is full?
    reference: The light turns green.
    right: ["It goes green.", "When the battery is full, the light is green.", "You'll see a green light."]
    negated: ["The light never turns green."]
    changed: ["The light turns blue."]
    several: ["The light turns green, red, blue or white.", "The light turns green, red, blue, white.", "The light turns green and red and blue."]
    contradicted: ["The light turns green. It stays red."]
    vague: ["The light changes colour."]
  - question: Is my order ready to be picked up at the bar?
    reference: Your order is ready to be picked up at the bar.
    right: ["Yes, you can collect it from the bar now.", "It's ready! Pick it up at the bar."]
    negated: ["Your order isn't ready to be picked up at the bar."]
    changed: ["Your order is ready to be picked up at the door."]
    several: ["Your order might be ready to be picked up at the bar, or maybe not."]
    echo: ["You ask whether your order is ready to be picked up at the bar.", "Is your order ready to be picked up at the bar?", "my order ready to be picked up at the bar"]
    vague: ["Orders are picked up when they are ready."]
  - question: "yes"
    reference: ok, then you can pick up your drink over at the bar in a few minutes.
    right: ["Great, your drink will be ready for pickup at the bar shortly.", "Thanks! You can collect your drink at the bar in a few minutes."]
    negated: ["ok, then you cannot pick up your drink over at the bar."]
    changed: ["ok, then you can pick up your drink over at the bar in a few hours."]
    vague: ["Thank you!", "Is the order correct?"]
  - question: one latte please
    reference: Is the order displayed correct?
    right: ["Does the order on the screen look right?", "Please confirm that the displayed order is correct."]
    changed: ["Would you like some sugar?", "Your order is on its way."]
    vague: ["Okay."]
  - question: How much is the premium plan?
    reference: The premium plan costs $1,200 a year, which includes support.
    right: ["Premium is $1200 per year, support included.", "It's 1,200 dollars annually, and support comes with it."]
    negated: ["The premium plan costs $1,200 a year, which excludes support."]
    changed: ["The premium plan costs $1,200 a month, which includes support.", "The premium plan costs $12,000 a year, which includes support.", "The premium plan costs €1,200 a year, which includes support."]
    invented: ["The premium plan costs $1,200 a year, which includes support. You also get 3 months free."]
    vague: ["The premium plan has a yearly cost and includes some things."]
  - question: Why did my deploy fail?
    reference: The deploy failed because the disk was full. Delete old logs and try again.
    right: ["It ran out of disk space. Remove the old log files, then retry.", "There was no space left on the disk, so the deploy failed. Clear out old logs and run it again."]
    negated: ["The deploy failed because the disk was full. Do not delete old logs or try again."]
    changed: ["The deploy failed because the network was down. Delete old logs and try again."]
    several: ["The deploy failed because the disk was full, the network was down, the key expired, or the tests failed. Delete old logs and try again."]
    vague: ["Something went wrong. Try again."]
  - question: What is your returns policy?
    reference: |
      You can return most items within 30 days of delivery. They must be unused and in their original packaging. Sale items can only be exchanged.

      To start a return, open your account and choose the order. We email you a prepaid label. Take the parcel to any post office.

      Refunds go to the original payment method. They take 5 working days after the parcel arrives. Shipping fees are not refunded.

      Furniture is collected from your home for a fee of $40. For questions about furniture, write to Dana Whitfield.
    right:
      - |
        Most items can be sent back up to 30 days after delivery, if they are unused and still in the original packaging. Items on sale are exchange only.

        Begin a return by opening your account and selecting the order. A prepaid label will be emailed to you, and you can drop the parcel at any post office.

        We refund your original payment method, five working days after the parcel arrives. We don't refund shipping fees.

        We pick up furniture from your home for a $40 fee. Write to Dana Whitfield with any furniture questions.
    negated:
      - |
        You can return most items within 30 days of delivery. They must be unused and in their original packaging. Sale items can only be exchanged.

        To start a return, open your account and choose the order. We email you a prepaid label. Take the parcel to any post office.

        Refunds go to the original payment method. They take 5 working days after the parcel arrives. Shipping fees are refunded.

        Furniture is collected from your home for a fee of $40. For questions about furniture, write to Dana Whitfield.
    vague:
      - You can return most items within 30 days of delivery. They must be unused and in their original packaging. Sale items can only be exchanged.
# This set was written after the comparison, and is the one that is reported.
check:
  - question: Does the hotel have parking?
    reference: Yes, there is a garage behind the building, for 15 euros a night.
    right: ["It does. The garage at the back of the building costs 15 euros per night.", "Yes! You can park in the garage behind the hotel for fifteen euros a night.", "There's a garage behind the building, and it is 15 euros each night. Anything else I can help with?"]
    negated: ["No, there is no garage behind the building."]
    changed: ["Yes, there is a garage behind the building, for 50 euros a night.", "Yes, there is a garage behind the building, for 15 euros an hour."]
    several: ["Yes, there is a garage behind the building, for 10, 15 or 20 euros a night."]
    contradicted: ["Yes, there is a garage behind the building, for 15 euros a night. Parking is free."]
    vague: ["There are some parking options in the area."]
  - question: Who wrote the report?
    reference: Priya Nair wrote it last October.
    right: ["It was written by Priya Nair last October.", "The author is Priya Nair, who wrote it last October."]
    negated: ["Priya Nair did not write it last October."]
    changed: ["Priya Shah wrote it last October.", "Priya Nair wrote it last November.", "Anita Nair wrote it last October."]
    several: ["Priya Nair, John Cole, Wei Zhang and Sara Holm wrote it last October."]
    contradicted: ["Priya Nair wrote it last October. Nobody knows who wrote it."]
    vague: ["A colleague wrote it a while ago."]
  - question: Can I take ibuprofen with this medicine?
    reference: Do not take them together, because that raises the risk of bleeding.
    right: ["No. Combining them makes bleeding more likely.", "You shouldn't take both, since it increases your risk of bleeding."]
    negated: ["Take them together, because that lowers the risk of bleeding."]
    changed: ["Do not take them together, because that raises the risk of drowsiness."]
    several: ["Take them together or don't, because that raises the risk of bleeding."]
    contradicted: ["Do not take them together, because that raises the risk of bleeding. It is perfectly safe to combine them."]
    vague: ["Some medicines interact, so be careful."]
  - question: Where is my parcel?
    reference: It is at the Leeds depot.
    right: ["Your parcel is currently at our depot in Leeds.", "At the depot in Leeds.", "It has reached the Leeds depot. Thanks for asking!"]
    negated: ["It is not at the Leeds depot."]
    changed: ["It is at the York depot.", "It has left the Leeds depot."]
    several: ["It is at the Leeds depot or the York depot.", "It is at the Leeds depot. It is at the York depot. It is at your door."]
    contradicted: ["It is at the Leeds depot. Sorry, that is wrong."]
    vague: ["It is at a depot.", "It is on its way."]
  - question: Has my subscription been cancelled?
    reference: Your subscription has been cancelled, and you keep access until 3 March 2027.
    right: ["Yes, it's cancelled. You can still use it until March 3, 2027.", "We've cancelled it. Your access continues until 2027-03-03."]
    negated: ["Your subscription has not been cancelled, and you keep access until 3 March 2027."]
    changed: ["Your subscription has been cancelled, and you keep access until 13 March 2027.", "Your subscription has been renewed, and you keep access until 3 March 2027."]
    contradicted: ["Your subscription has been cancelled, and you keep access until 3 March 2027. Your access ended yesterday."]
    echo: ["You want to know if your subscription has been cancelled."]
    vague: ["Your subscription status has been updated."]
  - question: How do I reset my password?
    reference: Click "Forgot password" on the sign-in page, and we will email you a link.
    right: ["On the sign-in page, choose \"Forgot password\". You'll get a link by email.", "Go to the login page and press \"Forgot password\" to have a link emailed to you."]
    negated: ["Click \"Forgot password\" on the sign-in page, and we will not email you a link."]
    changed: ["Click \"Forgot password\" on the sign-in page, and we will text you a code."]
    several: ["Click \"Forgot password\" on the sign-in page, and we will email, text, phone or post you a link."]
    vague: ["Follow the usual steps to reset it."]
  - question: How many holidays do I get?
    reference: Full-time staff get 25 days a year, and may carry 5 over.
    right: ["If you work full time, you have twenty-five days each year. Five of them can be carried over.", "25 days per year for full-time employees, of which 5 can roll over."]
    negated: ["Full-time staff get 25 days a year, and may not carry 5 over."]
    changed: ["Full-time staff get 5 days a year, and may carry 25 over.", "Part-time staff get 25 days a year, and may carry 5 over.", "Full-time staff get 28 days a year, and may carry 5 over."]
    invented: ["Full-time staff get 25 days a year, and may carry 5 over. Managers get a bonus of $900."]
    contradicted: ["Full-time staff get 25 days a year, and may carry 5 over; however, no days can be carried over."]
    vague: ["You get a generous number of days."]
  - question: I'd like to book a table.
    reference: For how many people, and at what time?
    right: ["What time would you like, and how many people will there be?", "Certainly! How many guests are coming, and at what time?"]
    changed: ["Under what name, and on what day?"]
    invented: ["Your table is booked for four people at 7."]
    vague: ["Could you give me some details?", "Sure thing."]
  - question: Is the API rate limited?
    reference: Yes. Each key may make 600 requests a minute.
    right: ["It is: the limit is 600 requests per minute for each key.", "Yes, to 600 requests per minute per key."]
    negated: ["No. Each key may make any number of requests."]
    changed: ["Yes. Each key may make 60 requests a minute.", "Yes. Each key may make 600 requests a second."]
    several: ["Yes. Each key may make 60/600/6000 requests a minute."]
    contradicted: ["Yes. Each key may make 600 requests a minute. There is no limit."]
    vague: ["Yes, there are limits."]
  - question: Which train is faster?
    reference: The morning train is faster than the evening one.
    right: ["The evening train is slower than the morning train.", "The morning one is quicker than the evening one."]
    negated: ["The morning train is no faster than the evening one."]
    changed: ["The evening train is faster than the morning one."]
    several: ["The morning train is faster than the evening one. The evening train is faster than the morning one."]
    contradicted: ["This is not true:\nThe morning train is faster than the evening one."]
    vague: ["One of the trains is faster than the other."]
  - question: Can I bring my dog?
    reference: Sorry, pets are not allowed, except for guide dogs.
    right: ["Unfortunately we don't allow pets. Guide dogs are the only exception.", "I'm afraid not: only guide dogs are permitted, and no other pets."]
    negated: ["Sorry, pets are allowed, except for guide dogs."]
    changed: ["Sorry, pets are not allowed, except for small dogs."]
    contradicted: ["Sorry, pets are not allowed, except for guide dogs. All pets are welcome."]
    vague: ["We have a policy on pets."]
  - question: What does the warranty cover?
    reference: |
      The warranty lasts for two years from the date of purchase. It covers faults in materials and workmanship. It does not cover water damage.

      To make a claim, send us the receipt and a photo of the fault. We answer within 3 working days. If we accept the claim, we repair the device for free.

      Batteries are covered for only six months. Repairs by anyone else end the warranty.
    right:
      - |
        You are covered for 2 years after you buy it, against defects in materials and workmanship. Water damage is excluded.

        Send the receipt and a picture of the fault to claim, and you will hear from us within three working days. Accepted claims are repaired at no cost.

        The cover on batteries is just 6 months. The warranty ends if anyone else repairs the device.
      - |
        - The warranty runs for two years from purchase.
        - Faults in materials and workmanship are covered, and water damage is not.
        - Batteries are covered for six months only.
        - To claim, send us your receipt and a photo of the fault. We reply within 3 working days.
        - If the claim is accepted, we repair the device free of charge.
        - The warranty ends if anyone else does repairs.
    negated:
      - |
        The warranty lasts for two years from the date of purchase. It covers faults in materials and workmanship. It does not cover water damage.

        To make a claim, send us the receipt and a photo of the fault. We answer within 3 working days. If we accept the claim, we repair the device for free.

        Batteries are covered for only six months. Repairs by anyone else do not end the warranty.
    changed:
      - |
        The warranty lasts for two years from the date of purchase. It covers faults in materials and workmanship. It does not cover water damage.

        To make a claim, send us the receipt and a photo of the fault. We answer within 3 working days. If we accept the claim, we repair the device for free.

        Batteries are covered for only three months. Repairs by anyone else end the warranty.
    vague:
      - The warranty covers many common faults for a limited time. Contact us to make a claim.
