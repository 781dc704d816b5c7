"""What vramgov adds to a kernel launch on the simulator."""

from statistics import median

from launch import launch, program

ROUNDS = 25
SETUPS = {
    "bare": {"preload": None},
    "governed, spill off": {},
    "spill on: the gate and recency": {"VRAMGOV_RESIDENT_LIMIT": "1G"},
}


def measure(setup):
    return float(launch(program("bench/launches"), **setup).stdout)


def main():
    rounds = [[measure(setup) for setup in SETUPS.values()] for _ in range(ROUNDS)]
    medians = [median(column) for column in zip(*rounds)]
    print(f"{'ns for each launch':32} {'total':>6} {'added':>6}")
    for name, ns in zip(SETUPS, medians):
        print(f"{name:32} {ns:6.0f} {ns - medians[0]:6.0f}")


if __name__ == "__main__":
    main()
