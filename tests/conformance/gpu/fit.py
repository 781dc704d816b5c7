"""A cost as a fixed part and a part for each MiB."""


def fit(times):
    """From times by size. Least squares of the relative error, since the largest sizes would
    otherwise decide the fixed part too. Neither part is negative."""

    def total(size_power, time_power):
        return sum(size**size_power / time**time_power for size, time in times.items())

    ones, sizes, squares = (total(power, 2) for power in range(3))
    determinant = ones * squares - sizes**2
    fixed = (total(0, 1) * squares - total(1, 1) * sizes) / determinant
    slope = (total(1, 1) * ones - total(0, 1) * sizes) / determinant
    if fixed < 0:
        return 0, total(1, 1) / squares
    if slope < 0:
        return total(0, 1) / ones, 0
    return fixed, slope
