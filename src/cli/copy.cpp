// `cp` and `--copy`: where each source goes.
#include "cli/commands.h"
#include "cli/lifecycle.h"
#include "cli/transfer.h"
#include "model/sandbox.h"

namespace paddock::cli {
namespace {

// "ID:PATH", or a path on this machine.
struct CopyPlace {
  explicit CopyPlace(const std::string& text) : path(text) {
    const std::size_t colon = text.find_first_of(":/");
    if (colon == std::string::npos || text[colon] != ':') return;
    if (!text.starts_with("sbx_") && !model::parse_sandbox_id(text.substr(0, colon))) return;
    sandbox_id = text.substr(0, colon);
    path = colon + 1 == text.size() ? "." : text.substr(colon + 1);
  }

  std::string sandbox_id;
  std::string path;
};

// What a source is called in a folder that it is copied into. It never comes from the guest.
// As with `cp -r`, "." stands for a folder's content.
std::string name_in_folder(std::string_view source) {
  source = source.substr(0, source.find_last_not_of('/') + 1);
  if (source == "~") return ".";
  const std::string_view name = source.substr(source.rfind('/') + 1);
  return name.empty() || name == ".." ? "." : std::string(name);
}

Error not_a_folder(const std::string& path) {
  return {ErrorKind::invalid, "{} is not a folder", sys::quote(path)};
}

Task<> copy_to_guest(Transfer& transfer, std::string from, std::string to, bool needs_folder) {
  const bool is_stream = from == Transfer::kStandardStream;
  const bool is_folder = !is_stream && fs::is_directory(from);
  const std::optional<bool> to_folder = co_await transfer.is_guest_folder(to);
  // Folders that are missing in the guest are made.
  const bool names_folder = needs_folder || (to.ends_with('/') && !is_folder);
  if (to_folder == false && (names_folder || is_folder)) throw not_a_folder(to);
  if (to_folder.value_or(names_folder)) {
    if (is_stream) throw Error(ErrorKind::invalid, "name the file that stdin is to become");
    to += "/" + name_in_folder(from);
  }
  Task<> upload = is_folder ? transfer.upload_folder(from, to) : transfer.upload_file(from, to);
  co_await std::move(upload);
}

Task<> copy_from_guest(Transfer& transfer, std::string from, std::string to, bool needs_folder) {
  // For a path that is missing, the download has the error.
  const bool is_folder = (co_await transfer.is_guest_folder(from)).value_or(false);
  if (to == Transfer::kStandardStream) {
    if (is_folder)
      throw Error(ErrorKind::invalid, "{} is a folder, so it cannot go to stdout", sys::quote(from));
  } else if (fs::is_directory(fs::symlink_status(to))) {  // An earlier copy may have left a link there.
    to += "/" + name_in_folder(from);
  } else if (needs_folder || (is_folder ? fs::exists(to) && !fs::is_symlink(to) : to.ends_with('/'))) {
    throw not_a_folder(to);
  }
  Task<> download = is_folder ? transfer.download_folder(from, to) : transfer.download_file(from, to);
  co_await std::move(download);
}

Task<> copy_one(Context& context, ApiClient& api, const Copy& options, std::string source) {
  const CopyPlace from(source);
  const CopyPlace to(options.paths.back());
  const bool goes_in = from.sandbox_id.empty();
  Transfer transfer(context, api, goes_in ? to.sandbox_id : from.sandbox_id, options.user);
  const auto copy = goes_in ? copy_to_guest : copy_from_guest;
  co_await copy(transfer, from.path, to.path, options.paths.size() > 2);
}

}  // namespace

Task<> copy_in(Context& context, ApiClient& api, std::string sandbox_id, std::vector<std::string> copies,
               std::optional<std::string> user) {
  for (const std::string& copy : copies) {
    const std::size_t colon = copy.rfind(':');
    Transfer transfer(context, api, sandbox_id, user);
    co_await copy_to_guest(transfer, copy.substr(0, colon), copy.substr(colon + 1), false);
  }
}

Task<int> execute(Context& context, Copy options) {
  const std::vector<std::string> sources(options.paths.begin(), options.paths.end() - 1);
  for (const std::string& source : sources) {
    if (CopyPlace(source).sandbox_id.empty() == CopyPlace(options.paths.back()).sandbox_id.empty())
      throw Error(ErrorKind::invalid, "either the source or the destination must be ID:PATH, and not both");
  }
  ApiClient api(context.loop, require_server(context.paths));
  const Each copy = [&](const std::string& source) { return copy_one(context, api, options, source); };
  co_return co_await interruptibly(context, for_each_of(sources, "were not copied", copy));
}

}  // namespace paddock::cli
