#include "harness/formats/zstd_spool.h"

#include <fcntl.h>
#include <unistd.h>
#include <zstd.h>

#include <cerrno>
#include <cstring>

#include "harness/base/interrupt.h"

namespace shardcheck {

FileRange ZstdSpool::Decompress(const FileRange& compressed) {
  const auto refuse = [&] {
    return BadFile(compressed.file->name(),
                   fmt::format("cannot decompress it into TMPDIR: {}", std::strerror(errno)));
  };
  const std::lock_guard lock(mutex_);
  Spill& spill = spills_[compressed.file.get()];
  if (!spill.file) {
    const ScratchFolder folder;
    spill.descriptor = open((folder.path() / "spool").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (spill.descriptor < 0) throw refuse();
    spill.file = std::make_shared<const File>(spill.descriptor, compressed.file->name());
  }
  const int64_t start = spill.size;
  const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(),
                                                                   ZSTD_freeDCtx);
  std::string plain(ZSTD_DStreamOutSize(), '\0');
  size_t unfinished = 1;
  for (int64_t at = 0; at < compressed.size;) {
    const std::string packed = compressed.Read(
        at, std::min<uint64_t>(compressed.size - at, ZSTD_DStreamInSize()), "compressed data");
    at += std::ssize(packed);
    // zstd takes a frame's last byte only once it has given out all of the frame.
    for (ZSTD_inBuffer in = {packed.data(), packed.size(), 0}; in.pos < in.size;) {
      ThrowIfInterrupted();
      ZSTD_outBuffer out = {plain.data(), plain.size(), 0};
      unfinished = ZSTD_decompressStream(context.get(), &out, &in);
      if (ZSTD_isError(unfinished) != 0) {
        throw BadInput(fmt::format("zstd: {}", ZSTD_getErrorName(unfinished)));
      }
      errno = ENOSPC;  // What a short write means.
      const auto count = static_cast<ssize_t>(out.pos);
      if (pwrite(spill.descriptor, plain.data(), out.pos, spill.size) != count) throw refuse();
      spill.size += count;
    }
  }
  if (unfinished != 0) throw BadInput("its compressed data is cut short");
  return {spill.file, start, spill.size - start};
}

}  // namespace shardcheck
