# From the top of the checkout: conda env create -f environment.yml (or mamba, or micromamba).
# torch and NumPy are left to `nbkit install`, which chooses the builds for the machine.
name: nbkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - cxx-compiler
  - ipywidgets
  - jupyterlab
  - pip
  - pip:
      - --editable .
