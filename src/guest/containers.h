#pragma once

namespace paddock::guest {

// Container engines cannot keep overlay storage on overlayfs, so their folders under /var/lib become folders
// of the writable disk itself. One that has content in the template is left alone, as is one that cannot be
// made. The disk must be at /scratch, and the root at /newroot.
void give_containers_a_plain_disk();

}  // namespace paddock::guest
