"""Reading, joining and writing label sheets."""
