# webml/cli/docs.py supplies the folders and the navigation.
site_name: webml
theme:
  name: null
  custom_dir: .
  search_index_only: true
exclude_docs: mkdocs.yml
plugins:
  - search
markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: "#"
      permalink_title: Link to this section
      # The same anchors as a git host makes.
      slugify: !!python/object/apply:pymdownx.slugs.slugify
        kwds: { case: lower }
