#pragma once

#include <memory>
#include <string>

#include "sys/files.h"

struct x509_st;
struct evp_pkey_st;

namespace paddock::egress {

// The certificate authority that this installation's guests trust, and nothing else does. Its key stays in
// the server.
class Authority {
 public:
  // Makes the file if it is not there, which blocks. With none, the authority lasts as long as this object.
  explicit Authority(const std::optional<fs::path>& file);

  const std::string& certificate_pem() const { return certificate_pem_; }
  // `host` is a name or an address. Throws if either argument is not what it should be.
  std::string sign(const std::string& host, std::string_view public_key_pem);

 private:
  std::shared_ptr<evp_pkey_st> key_;
  std::shared_ptr<x509_st> certificate_;
  std::string certificate_pem_;
  // Reading a key takes longer than signing, and a gateway has only one.
  std::string last_subject_pem_;
  std::shared_ptr<evp_pkey_st> last_subject_;
};

}  // namespace paddock::egress
