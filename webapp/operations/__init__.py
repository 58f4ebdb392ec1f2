"""Running an installation: the doctor, metrics, backups and failed jobs."""
