"""What happens to an event between the component that emits it and whoever reads it."""
