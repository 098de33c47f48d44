"""Child processes: starting them, reading them, inspecting them and ending them."""
