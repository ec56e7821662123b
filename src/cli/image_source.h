#pragma once

#include "sys/files.h"

namespace paddock::cli {

// Where an image is, as a user names it.
struct ImageSource {
  // A reference in a registry, a path, or skopeo's TRANSPORT:NAME. Throws if it is none, or the path is
  // missing.
  static ImageSource parse(const std::string& text);

  // The template that stands for it when the user names none. Every spelling of one source gives the same.
  std::string template_name() const;
  // That template's description. For a path, it changes whenever what is there does.
  std::string description() const;
  // In full, for messages.
  std::string text() const;

  std::string transport;  // As skopeo calls it. Empty for an archive of either kind.
  fs::path path;          // Empty unless it is a file or a folder.
  std::string name;       // With a path, it chooses among the images there, and may be empty.
};

}  // namespace paddock::cli
