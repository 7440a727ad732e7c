#include "hone/data/formats/image.hpp"

#include <fmt/format.h>
#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <csetjmp>
#include <cstring>
#include <fstream>
#include <memory>

#include "hone/base/error.hpp"
#include "hone/base/limits.hpp"
#include "hone/base/os/file.hpp"
#include "hone/base/text.hpp"

namespace hone {
namespace {

Error undecodable(const Path& path, std::string_view reason) {
  return bad_input(fmt::format("the image '{}' cannot be decoded: {}", path.string(), reason),
                   "replace it with a whole JPEG or PNG, or remove it");
}

int exif_orientation(std::string_view tiff) {
  const auto number = [&](size_t offset, size_t width) {
    size_t value = 0;
    for (size_t i = 0; i < width && offset + width <= tiff.size(); ++i) {
      value =
          value << 8 | static_cast<uint8_t>(tiff[offset + (tiff[0] == 'M' ? i : width - 1 - i)]);
    }
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + 12 * i;
    if (number(entry, 2) == 0x0112) return static_cast<int>(number(entry + 8, 2));
  }
  return 1;
}

int jpeg_orientation(std::string_view jpeg) {
  using namespace std::string_view_literals;
  const size_t start = jpeg.substr(0, 1 << 16).find("Exif\0\0"sv);
  return start == std::string_view::npos ? 1 : exif_orientation(jpeg.substr(start + 6));
}

Image turn_upright(Image image, int orientation) {
  if (orientation < 2 || orientation > 8) return image;
  const bool transposed = orientation >= 5;
  const bool flip_x = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool flip_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image result = image;
  if (transposed) std::swap(result.width, result.height);
  for (size_t i = 0; i < image.width * image.height; ++i) {
    const size_t x = flip_x ? image.width - 1 - i % image.width : i % image.width;
    const size_t y = flip_y ? image.height - 1 - i / image.width : i / image.width;
    std::copy_n(&image.pixels[3 * i], 3,
                &result.pixels[3 * (transposed ? x * result.width + y : y * result.width + x)]);
  }
  return result;
}

Image decode_jpeg(std::string_view bytes, const Path& path) {
  const std::unique_ptr<void, decltype(&tj3Destroy)> decoder(tj3Init(TJINIT_DECOMPRESS),
                                                             tj3Destroy);
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  const auto check = [&](int status) {
    if (status == 0) return;
    // Stray bytes between markers are common and harmless; any other warning means lost pixels.
    const std::string_view reason = tj3GetErrorStr(decoder.get());
    if (tj3GetErrorCode(decoder.get()) != TJERR_WARNING ||
        !contains_any(reason, {"extraneous", "JFIF"})) {
      throw undecodable(path, reason);
    }
  };
  check(tj3Set(decoder.get(), TJPARAM_SCANLIMIT, kMostJpegScans));
  check(tj3DecompressHeader(decoder.get(), data, bytes.size()));
  Image image{.width = static_cast<size_t>(tj3Get(decoder.get(), TJPARAM_JPEGWIDTH)),
              .height = static_cast<size_t>(tj3Get(decoder.get(), TJPARAM_JPEGHEIGHT))};
  const size_t count = image.width * image.height;
  if (image.width > 65535 || count > kMostPixels)
    throw undecodable(path, "its size is missing, or beyond the limit of 2^28 pixels");
  const int space = tj3Get(decoder.get(), TJPARAM_COLORSPACE);
  const bool inks = space == TJCS_CMYK || space == TJCS_YCCK;
  std::vector<uint8_t> decoded(count * (inks ? 4 : 3));
  check(tj3Decompress8(decoder.get(), data, bytes.size(), decoded.data(), 0,
                       inks ? TJPF_CMYK : TJPF_RGB));
  for (size_t i = 0; inks && i < count; ++i) {
    const int white = decoded[4 * i + 3];  // JPEG stores the inks inverted
    for (size_t c = 0; c < 3; ++c)
      decoded[3 * i + c] = static_cast<uint8_t>((decoded[4 * i + c] * white + 127) / 255);
  }
  image.pixels.assign(decoded.data(), decoded.data() + 3 * count);
  return turn_upright(std::move(image), jpeg_orientation(bytes));
}

struct PngState {
  std::string_view rest;
  Palette palette;
  std::vector<png_byte> indices;
  std::string error;
  Image image;
  int orientation = 1;
};

// libpng reports errors with longjmp, so all that needs destroying lives in the caller's state.
bool read_png_rows(png_structp png, png_infop info, PngState& state) {
  if (setjmp(png_jmpbuf(png)) != 0) return false;
  png_set_read_fn(png, &state, [](png_structp reader, png_bytep out, size_t size) {
    auto& rest = static_cast<PngState*>(png_get_io_ptr(reader))->rest;
    if (size > rest.size()) png_error(reader, "the file is cut short");
    std::memcpy(out, rest.data(), size);
    rest.remove_prefix(size);
  });
  png_read_info(png, info);
  png_uint_32 exif_size = 0;
  if (png_bytep exif = nullptr; png_get_eXIf_1(png, info, &exif_size, &exif) != 0)
    state.orientation = exif_orientation({reinterpret_cast<const char*>(exif), exif_size});
  if (png_get_bit_depth(png, info) == 16) state.image.white = 65535;
  const bool indexed =
      state.palette == Palette::Indices && png_get_color_type(png, info) == PNG_COLOR_TYPE_PALETTE;
  if (indexed) {
    png_set_packing(png);
  } else {
    png_set_expand_16(png);
    png_set_swap(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
  }
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  Image& image = state.image;
  image.width = png_get_image_width(png, info);
  image.height = png_get_image_height(png, info);
  if (image.width * image.height > kMostPixels)
    png_error(png, "it is beyond the limit of 2^28 pixels");
  image.pixels.resize(3 * image.width * image.height);
  state.indices.resize(indexed ? image.width * image.height : 0);
  for (size_t row = 0; row < passes * image.height; ++row) {
    const size_t first = image.width * (row % image.height);
    png_read_row(
        png,
        indexed ? &state.indices[first] : reinterpret_cast<png_bytep>(&image.pixels[3 * first]),
        nullptr);
  }
  for (size_t i = 0; i < 3 * state.indices.size(); ++i) image.pixels[i] = state.indices[i / 3];
  // Expanding has repeated each byte.
  for (uint16_t& level : image.pixels) level &= image.white;
  return true;
}

Image decode_png(std::string_view bytes, const Path& path, Palette palette) {
  PngState state{.rest = bytes, .palette = palette};
  const auto on_error = [](png_structp png, png_const_charp message) {
    static_cast<PngState*>(png_get_error_ptr(png))->error = message;
    png_longjmp(png, 1);
  };
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &state, on_error,
                                           [](png_structp, png_const_charp) {});
  png_infop info = png_create_info_struct(png);
  const bool whole = read_png_rows(png, info, state);
  png_destroy_read_struct(&png, &info, nullptr);
  if (!whole) throw undecodable(path, state.error);
  return turn_upright(std::move(state.image), state.orientation);
}

}  // namespace

bool is_image_name(const Path& path) {
  return is_one_of(lowercase_extension(path), {".jpg", ".jpeg", ".jpe", ".jfif", ".png"});
}

ImageFormat image_format(const Path& path) {
  using namespace std::string_view_literals;
  // Bare elements can start with any bytes.
  if (is_one_of(lowercase_extension(path), {".bin", ".raw"})) return ImageFormat::None;
  if (is_image_name(path)) return ImageFormat::Readable;
  std::string head(12, '\0');
  if (is_regular_file(path))
    std::ifstream(path, std::ios::binary).read(head.data(), std::ssize(head));
  if (head.starts_with("\x89PNG") || head.starts_with("\xFF\xD8\xFF")) return ImageFormat::Readable;
  const bool other =
      is_one_of(head.substr(0, 4), {"GIF8", "II*\0"sv, "MM\0*"sv, "qoif", "8BPS", "v/1\x01"}) ||
      is_one_of(head.substr(8), {"WEBP", "heic", "avif", "mif1"}) ||
      is_one_of(head.substr(4, 4), {"jP  ", "JXL "}) ||
      is_one_of(lowercase_extension(path),
                {".avif", ".bmp", ".cr2",  ".dcm",  ".dds", ".dib",  ".dng", ".exr",
                 ".gif",  ".hdr", ".heic", ".heif", ".ico", ".j2k",  ".jp2", ".jxl",
                 ".nef",  ".pam", ".pbm",  ".pcx",  ".pfm", ".pgm",  ".pnm", ".ppm",
                 ".ras",  ".sgi", ".svg",  ".tga",  ".tif", ".tiff", ".webp"});
  return other ? ImageFormat::Other : ImageFormat::None;
}

std::string encode_jpeg(const Image& image) {
  const std::unique_ptr<void, void (*)(tjhandle)> encoder(tj3Init(TJINIT_COMPRESS), tj3Destroy);
  tj3Set(encoder.get(), TJPARAM_QUALITY, 85);
  tj3Set(encoder.get(), TJPARAM_SUBSAMP, TJSAMP_444);
  tj3Set(encoder.get(), TJPARAM_NOREALLOC, 1);
  const std::vector<unsigned char> levels(image.pixels.begin(), image.pixels.end());
  const auto width = static_cast<int>(image.width);
  const auto height = static_cast<int>(image.height);
  size_t size = tj3JPEGBufSize(width, height, TJSAMP_444);
  std::string bytes(size, '\0');
  auto* start = reinterpret_cast<unsigned char*>(bytes.data());
  if (tj3Compress8(encoder.get(), levels.data(), width, 0, height, TJPF_RGB, &start, &size) != 0)
    throw failure(fmt::format("cannot encode a picture: {}", tj3GetErrorStr(encoder.get())));
  return bytes.substr(0, size);
}

Image read_image(const Path& path, Palette palette) {
  const Blob bytes = read_file(path, "image");
  if (bytes.view().starts_with("\x89PNG")) return decode_png(bytes.view(), path, palette);
  if (bytes.view().starts_with("\xFF\xD8")) return decode_jpeg(bytes.view(), path);
  throw undecodable(path, "it is neither JPEG nor PNG");
}

}  // namespace hone
