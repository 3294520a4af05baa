"""The publisher service: feeds each `event_publishers` entry."""
