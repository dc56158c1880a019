"""The probe of a client, which runs a command against a stand-in that always fails."""
