public_include = include_directories('.')
public_headers = files(
  'xpfo/xpfo.h',
  'xpfo/fault.h',
  'xpfo/batch.h',
)
install_headers(public_headers, subdir: 'xpfo')
