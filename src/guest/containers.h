#pragma once

#include "sys/files.h"

namespace paddock::guest {

// Container engines cannot keep overlay storage on overlayfs, so their folders under /var/lib become folders
// of the writable disk itself. One that has content in the template is left alone, as is one that cannot be
// made. The disk must be at /scratch, and the root at /newroot. Each begins with what a build left in it,
// which is on the template's `top_disk`.
void give_containers_a_plain_disk(const fs::path& top_disk);

}  // namespace paddock::guest
