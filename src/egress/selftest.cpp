#include "egress/selftest.h"

#include "egress/selftest_files.h"

namespace paddock::egress {

void unpack_selftest(const fs::path& folder) {
  sys::make_private_directory(folder);
  for (const auto& [name, text] : embedded::selftest_files) sys::write_file(folder / name, text);
}

}  // namespace paddock::egress
