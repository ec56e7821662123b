#pragma once

#include "control/build/work.h"

// Stages from container images.
namespace paddock::control {

// Makes the blob with that digest one of the build's files, if it is not.
using BlobFetcher = std::function<Task<>(std::string digest)>;

model::ImageBlobs parse_image_manifest(std::string_view manifest);
// Throws if the image is not for this machine.
model::Defaults parse_image_config(std::string_view config);

// The lowest `shared` layers get a disk of their own, which other images then lie on too. If that is unset,
// it is those that an earlier image had.
Task<model::Stage> stage_from_blobs(BuildWork& work, model::ImageBlobs image,
                                    std::optional<std::size_t> shared, BlobFetcher fetch);

Task<model::Stage> stage_from_registry(BuildWork& work, model::FromRegistry image);

}  // namespace paddock::control
