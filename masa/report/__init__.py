"""Tables, figures and the page, made from an audit's results alone."""
