"""fgsweep beside scikit-learn's KernelPCA, on the same cores and a new seed: `python -m benchmarks`."""

from benchmarks.peer import main

if __name__ == "__main__":
    main()
