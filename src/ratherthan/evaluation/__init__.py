"""The paper's study, its controls, and the studies that it leaves for later. docs/paper.md describes them."""
