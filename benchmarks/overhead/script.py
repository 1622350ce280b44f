"""What the scripted model and the measured process agree on."""

PIECE = 20  # Bytes in each piece of a streamed argument.


def result_of(number):
    return f"result of call {number}. ".ljust(2048, "r")
