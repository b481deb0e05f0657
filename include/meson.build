public_include = include_directories('.')
public_headers = files(
  'xpfo/xpfo.h',
  'xpfo/fault.h',
  'xpfo/batch.h',
  'xpfo/hooks.h',
  'xpfo/io.h',
  'xpfo/jemalloc.h',
)
install_headers(public_headers, 'xpfo/xpfo.hpp', subdir: 'xpfo')
