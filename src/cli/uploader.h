#pragma once

#include "cli/client.h"
#include "sys/tree.h"

namespace paddock::cli {

// Sends the files that a build needs, unless the server has them.
class Uploader {
 public:
  Uploader(Context& context, ApiClient& api) : context_(context), api_(api) {}

  // Several may run at once.
  Task<> send_blob(std::string digest, fs::path file);

  // As a tar archive. Returns its key, which depends on all but the files' times.
  Task<std::string> send_tree(fs::path folder, sys::Packing packing);

  std::uint64_t bytes_sent() const { return bytes_sent_; }

 private:
  using Source = std::function<Task<std::string>()>;

  Task<bool> is_present(std::string key);
  Task<> put(std::string key, Source source);
  Task<std::string> next_of_file(int file);
  Task<std::string> next_of_archive(sys::Stream& archive);
  Task<> pack_again(const sys::Fd& folder, const sys::Packing& packing, std::string key,
                    const sys::Fd& socket);
  Task<> put_archive(std::string key, sys::Fd socket);

  Context& context_;
  ApiClient& api_;
  sys::Workers threads_{2};
  std::uint64_t bytes_sent_ = 0;
};

}  // namespace paddock::cli
