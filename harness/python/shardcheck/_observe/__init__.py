"""What a rank holds, read without any collective."""
