"""The fleet's wire: subjects, streams and the client."""
