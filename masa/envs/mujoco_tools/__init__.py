"""What the families on MuJoCo share."""
