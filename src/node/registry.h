#pragma once

#include "egress/gateways.h"
#include "model/workshop.h"
#include "node/host.h"

// Runs skopeo in a jail whose only network is its tenant's gateway, as a guest's is.
namespace paddock::node {

struct RegistryVisit {
  std::string tenant;
  std::string build_id;  // Its name in the egress log.
  model::FromRegistry image;
  model::NetworkPolicy network;
  fs::path folder;  // The build's own. It exists.
};

// The digest that the reference stands for now.
Task<std::string> look_up_image(Host& host, egress::Gateways& gateways, RegistryVisit visit);

// Puts each blob of the image for linux/amd64 in the folder, checked, named "sha256:" and its digits, and
// readable by everyone. Returns its manifest.
Task<std::string> pull_image(Host& host, egress::Gateways& gateways, RegistryVisit visit, std::string digest,
                             std::uint64_t max_bytes, const model::Report& report);

}  // namespace paddock::node
