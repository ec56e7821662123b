#include "cli/template_import.h"

#include <set>

#include "cli/build_job.h"
#include "cli/image_reader.h"
#include "cli/output.h"
#include "cli/scratch_folder.h"
#include "cli/uploader.h"

namespace paddock::cli {
namespace {

constexpr std::size_t kBlobsAtOnce = 3;

// Sends each of an image's blobs while skopeo is still getting the next.
class ImageUpload {
 public:
  ImageUpload(Context& context, ApiClient& api, ImageReader& reader)
      : context_(context), reader_(reader), uploader_(context, api) {}

  Task<model::ImageBlobs> run() {
    std::vector<Task<>> tasks;
    tasks.push_back(read());
    for (std::size_t i = 0; i < kBlobsAtOnce; ++i) tasks.push_back(send());
    const std::function<std::string()> status = [this] {
      return fmt::format("importing ({} fetched, {} sent)", size_text(reader_.bytes_copied()),
                         size_text(uploader_.bytes_sent()));
    };
    co_await with_status(context_, sys::together(std::move(tasks)), status);
    co_return image_.value();
  }

 private:
  Task<> read() {
    const ImageReader::BlobHandler handle = [this](const std::string& digest, const fs::path& file) {
      if (!seen_.insert(digest).second) return;
      waiting_.emplace_back(digest, file);
      changed_.notify();
    };
    image_ = co_await reader_.read(handle);
    changed_.notify();
  }

  Task<> send() {
    while (!image_ || !waiting_.empty()) {
      if (waiting_.empty()) {
        co_await changed_.wait(kUntilCancelled);
        continue;
      }
      const std::pair<std::string, fs::path> blob = std::move(waiting_.front());
      waiting_.pop_front();
      co_await uploader_.send_blob(blob.first, blob.second);
    }
  }

  Context& context_;
  ImageReader& reader_;
  Uploader uploader_;
  std::set<std::string> seen_;
  std::deque<std::pair<std::string, fs::path>> waiting_;
  std::optional<model::ImageBlobs> image_;
  sys::Event changed_;
};

Task<std::string> upload_and_build(Context& context, ApiClient& api, const ImageSource& source,
                                   const BuildTarget& target, const TemplateImport& options) {
  sys::Workers cleaner(1);
  // Not in /tmp, which may be in memory.
  auto scratch = std::make_shared<const ScratchFolder>(context.paths.home / "imports");
  ImageReader reader(context.loop, source, options.verifies_tls, scratch->path());
  ImageUpload upload(context, api, reader);
  model::Recipe recipe;
  recipe.origin.from_uploaded_image = co_await upload.run();
  cleaner.let_go(std::move(scratch));
  BuildJob job(context, api);
  co_return co_await job.run(build_request(api, target, recipe, options.size, options.force));
}

bool has_latest_release(const json::value& found) {
  return std::ranges::any_of(found.at("variants").as_array(), [](const json::value& release) {
    return std::ranges::count(release.at("tags").as_array(), json::value("latest")) > 0;
  });
}

}  // namespace

Task<std::string> import_image(Context& context, ApiClient& api, TemplateImport options) {
  const ImageSource source = ImageSource::parse(options.source);
  const BuildTarget target = BuildTarget::parse(options.name.value_or(source.template_name()));
  const json::object body{{"description", source.description()}};  // First, as the file may change meanwhile.
  std::string release;
  try {
    release = co_await upload_and_build(context, api, source, target, options);
  } catch (const Error& error) {
    throw Error(error.kind(), "cannot import {}: {}", source.text(), error.what());
  }
  if (!options.name) co_await api.send(api.request("PATCH", template_path(target.name), body));
  co_return release;
}

Task<std::string> template_for_image(Context& context, ApiClient& api, std::string source) {
  const ImageSource image = ImageSource::parse(source);
  const std::string name = image.template_name();
  try {
    const json::value found = co_await api.get("/v1/templates/" + name);
    if (text_at(found, "description") == image.description() && has_latest_release(found)) co_return name;
  } catch (const Error& error) {
    if (error.detail("resource") != "template") throw;
  }
  tell(fmt::format("importing {} as the template {}", image.text(), name));
  TemplateImport options{.source = std::move(source)};
  co_await import_image(context, api, std::move(options));
  co_return name;
}

}  // namespace paddock::cli
