#pragma once

#include "model/volume_files.h"
#include "volume/visitor.h"

namespace paddock::node {

// Paths are walked by asking the volume's server for each name, so this process opens nothing in a volume.
std::shared_ptr<model::VolumeFiles> files_through(volume::Visitor visitor);

}  // namespace paddock::node
