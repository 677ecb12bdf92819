# The tools come from the active environment, so that they are the ones that CI runs.
repos:
  - repo: local
    hooks:
      - {id: lint, name: ruff check, entry: ruff check --fix, language: system, types_or: [python, pyi, jupyter]}
      - {id: format, name: ruff format, entry: ruff format, language: system, types_or: [python, pyi, jupyter, markdown]}
      - {id: imports, name: lint-imports, entry: lint-imports --no-logo, language: system, files: ^vlnkit/, pass_filenames: false}
      - {id: types, name: mypy, entry: mypy, language: system, files: ^vlnkit/, pass_filenames: false}
