site_name: bayes_llcm
site_description: Which of a classifier's predictions to trust, and which to send to an expert.
strict: true
use_directory_urls: false # So that the pages also open from a folder, without a server.
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site_hooks.py]
watch: [bayes_llcm]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Its fonts would come from another host.
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy, toc.follow]
  palette:
    primary: teal
extra_css: [site.css]
extra_javascript: [search_flags.js]

markdown_extensions:
  - pymdownx.arithmatex: { generic: true } # Marks the equations, for docs/site_hooks.py.
  - pymdownx.highlight: { pygments_lang_class: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search: { pipeline: [trimmer] } # No stop words, since some flags are such words: --among.
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            line_length: 90
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Library:
      - Tutorials:
          - tutorials/bma-and-committee.md
          - tutorials/your-own-model.md
          - tutorials/compare-for-a-paper.md
          - tutorials/check-a-prior.md
      - Methods:
          - guides/methods.md
          - guides/llcm.md
          - guides/bnn.md
          - guides/anchored.md
          - guides/laplace.md
          - guides/dropout.md
          - guides/whole-networks.md
      - Guides:
          - guides/scoring.md
          - guides/own-models.md
          - guides/pyro.md
          - guides/arviz.md
          - guides/backbones.md
      - Reference:
          - reference/methods.md
          - reference/predicting.md
          - reference/scoring.md
          - reference/guarantees.md
          - reference/backbones.md
          - reference/details.md
  - Experiments:
      - guides/compare.md
      - guides/studies.md
      - All the findings: results/index.md
      - The papers:
          - results/llcm-paper.md
          - results/logit-averaging-paper.md
      - Methods:
          - results/joint.md
          - results/posterior.md
          - results/fidelity.md
          - results/committee.md
          - results/accept-rule.md
          - results/nuts.md
          - results/benchmarks.md
  - Survey tool:
      - tutorials/certified-labels.md
      - Guides:
          - guides/data.md
          - guides/survey.md
          - guides/review.md
          - guides/cover.md
          - guides/audit.md
          - guides/error-budget.md
          - guides/exports.md
          - guides/workflows.md
      - Reference:
          - reference/commands.md
          - reference/workflows.md
          - reference/survey-details.md
      - Results:
          - results/survey.md
          - results/features.md
          - results/error-budget.md
          - results/unattended.md
          - results/review.md
          - results/audit.md
          - results/cover.md
  - glossary.md
  - guides/development.md
