"""Reads a page several times with pytesseract, and prints the CPU seconds of one reading and its words."""

import os
import sys

import pytesseract


def cpu() -> float:
    return sum(os.times()[:4])


def main(page: str, layout: str, repeats: int) -> None:
    os.environ["OMP_THREAD_LIMIT"] = "1"  # with OpenMP on, it costs several times as much
    began = cpu()
    for _ in range(repeats):  # given a file's name, it does not encode the picture again
        data = pytesseract.image_to_data(page, "eng+chi_sim", f"--oem 1 --psm {layout}", output_type="dict")
    print((cpu() - began) / repeats, *" ".join(data["text"]).split())


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
