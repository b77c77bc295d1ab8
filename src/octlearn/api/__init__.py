"""One module per public function, and `Model`."""
