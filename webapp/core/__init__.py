"""What every app uses: jobs, encryption, forms, errors, logging and the data folder."""
