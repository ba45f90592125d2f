resize: 0.85
