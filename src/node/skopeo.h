#pragma once

#include "node/image_reference.h"
#include "node/registry.h"

namespace paddock::node {

// Runs skopeo for one visit, jailed. It has a network namespace that ends at the tenant's gateway, and none
// of the host's logins or settings. Its errors name the image and the cause, and never the password.
class Skopeo {
 public:
  // Throws if the visit's reference or login is malformed.
  Skopeo(Host& host, egress::Gateways& gateways, const RegistryVisit& visit);

  const ImageReference& image() const { return image_; }
  Error failure(ErrorKind kind, std::string_view reason, std::string_view cause) const;

  // Its manifest or index, checked against the digest if `image` has one.
  Task<std::string> read_manifest(ImageReference image);
  // Into an empty folder, with each blob named by its digest's digits. Believe nothing of what is there
  // after.
  Task<> copy(ImageReference image, fs::path folder, std::uint64_t max_file_size, Deadline deadline);

 private:
  Task<> run(jail::Spec spec, int answer, Deadline deadline);
  Error explain(std::string_view output, const sys::ExitStatus& status) const;
  std::string without_password(std::string text) const;

  Host& host_;
  egress::Gateways& gateways_;
  const RegistryVisit& visit_;
  ImageReference image_;
  std::string login_;  // As HTTP's basic authentication has it, or empty.
};

}  // namespace paddock::node
