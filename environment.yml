# conda env create -f environment.yml, from the top of the checkout.
# torch is left to `nbkit install`, which chooses the build for the machine.
name: nbkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - cxx-compiler
  - jupyterlab
  - pip
  - pip:
      - --editable .[train,notebook]
