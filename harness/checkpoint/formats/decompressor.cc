#include "harness/checkpoint/formats/decompressor.h"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <cerrno>
#include <cstring>

#include "harness/core/base/interrupt.h"

namespace shardcheck {
namespace {

constexpr int64_t kUnpackBytes = 128 << 10;

[[noreturn]] void RefuseSpill(const std::string& name) {
  throw BadFile(name, fmt::format("cannot decompress it into TMPDIR: {}", std::strerror(errno)));
}

std::string PackedBlock(const FileRange& compressed, int64_t at) {
  return compressed.Read(at, std::min(compressed.size - at, kUnpackBytes), "compressed data");
}

}  // namespace

void Decompressor::Spill::Append(std::string_view bytes) {
  ThrowIfInterrupted();
  errno = ENOSPC;  // What a short write means.
  if (pwrite(descriptor, bytes.data(), bytes.size(), size) != std::ssize(bytes)) {
    RefuseSpill(file->name());
  }
  size += std::ssize(bytes);
}

Decompressor::Spill& Decompressor::SpillFor(const FileRange& compressed) {
  Spill& spill = spills_[compressed.file.get()];
  if (spill.file) return spill;
  const ScratchFolder folder;
  spill.descriptor = open((folder.path() / "spool").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (spill.descriptor < 0) RefuseSpill(compressed.file->name());
  spill.file = std::make_shared<const File>(spill.descriptor, compressed.file->name());
  return spill;
}

FileRange Decompressor::Zstd(const FileRange& compressed) {
  const std::lock_guard lock(mutex_);
  Spill& spill = SpillFor(compressed);
  const int64_t start = spill.size;
  const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(),
                                                                   ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  std::string plain(kUnpackBytes, '\0');
  size_t unfinished = 1;
  for (int64_t at = 0; at < compressed.size; at += kUnpackBytes) {
    const std::string packed = PackedBlock(compressed, at);
    // zstd takes a frame's last byte only once it has given out all of the frame.
    for (ZSTD_inBuffer in = {packed.data(), packed.size(), 0}; in.pos < in.size;) {
      ZSTD_outBuffer out = {plain.data(), plain.size(), 0};
      unfinished = ZSTD_decompressStream(context.get(), &out, &in);
      if (ZSTD_getErrorCode(unfinished) == ZSTD_error_memory_allocation) throw std::bad_alloc();
      if (ZSTD_isError(unfinished) != 0) {
        throw BadInput(fmt::format("zstd: {}", ZSTD_getErrorName(unfinished)));
      }
      spill.Append({plain.data(), out.pos});
    }
  }
  if (unfinished != 0) throw BadInput("its compressed data is cut short");
  return {spill.file, start, spill.size - start};
}

FileRange Decompressor::Inflate(const FileRange& compressed, uint64_t size) {
  const std::lock_guard lock(mutex_);
  Spill& spill = SpillFor(compressed);
  const int64_t start = spill.size;
  z_stream stream = {};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ending(&stream, inflateEnd);
  std::string packed;
  std::string plain(kUnpackBytes, '\0');
  int status = Z_OK;
  for (int64_t at = 0; status == Z_OK && stream.total_out <= size;) {
    if (stream.avail_in == 0) {
      packed = PackedBlock(compressed, at);
      at += std::ssize(packed);
      stream.next_in = reinterpret_cast<Bytef*>(packed.data());
      stream.avail_in = packed.size();
    }
    stream.next_out = reinterpret_cast<Bytef*>(plain.data());
    stream.avail_out = plain.size();
    status = inflate(&stream, Z_NO_FLUSH);
    spill.Append({plain.data(), plain.size() - stream.avail_out});
  }
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  if (status != Z_STREAM_END || stream.total_out != size) {
    throw BadInput(fmt::format("its compressed data is damaged: it does not give {} bytes", size));
  }
  return {spill.file, start, spill.size - start};
}

}  // namespace shardcheck
