# The pages are made from the contracts in the public headers. Read them with: man -M build/docs/man xpfo
custom_target('man',
  input: ['xpfo.7.in', public_headers],
  output: ['man3', 'man7'],
  command: [find_program('generate.py'), meson.project_version(), '@OUTDIR@', '@INPUT@'],
  depend_files: 'headers.py',
  env: {'PYTHONDONTWRITEBYTECODE': '1'},
  install: true,
  install_dir: [get_option('mandir'), get_option('mandir')],
  install_tag: 'man',
)
