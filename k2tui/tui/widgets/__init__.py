"""The parts of the screen. Values come down to them and past-tense messages go up."""
