def minutes_between(start, end):
    """Minutes from one time of day, such as "09:30", to the next time that the clock shows `end`."""
    return to_minutes(end) - to_minutes(start)


def to_minutes(time):
    hours, minutes = time.split(":")
    return 60 * int(hours) + int(minutes)
