#pragma once

#include "cli/template_options.h"
#include "model/recipe.h"
#include "sys/ignore_rules.h"

namespace paddock::cli {

// Which of a folder's files a build gets. All of it blocks.
class BuildContext {
 public:
  explicit BuildContext(fs::path folder);

  // The folder's own, if it has one.
  std::optional<fs::path> usual_recipe() const;
  fs::path usual_dockerfile() const;

  // All that is not ignored, and the Dockerfile, which need not be in the folder.
  sys::Packing for_dockerfile(const fs::path& dockerfile) const;
  // Where that has the Dockerfile.
  static std::string place_of(const fs::path& dockerfile);
  // What a path or a glob matches, less what is ignored. `matched` is set if there is any.
  sys::Packing for_copy(const std::string& source, bool& matched) const;

  const fs::path& folder() const { return folder_; }

 private:
  sys::IgnoreRules read_rules(const std::optional<fs::path>& dockerfile) const;

  fs::path folder_;
};

}  // namespace paddock::cli
