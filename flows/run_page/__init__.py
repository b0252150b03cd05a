"""What a flow run's page in Prefect says of the whole run: its title, progress and summary."""
