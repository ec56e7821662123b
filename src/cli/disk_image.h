#pragma once

#include "cli/config.h"

// An XFS filesystem in a file, for sandboxes' disks on a host whose own cannot share blocks.
namespace paddock::cli {

// Does nothing if there is no such image, or it is mounted. It blocks.
void mount_disk_image(const Paths& paths);

}  // namespace paddock::cli
