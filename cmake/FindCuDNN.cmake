# Finds cuDNN 9 and its header-only front end. CUDNN_ROOT and CUDNN_FRONTEND_ROOT name their folders.
find_path(CuDNN_INCLUDE_DIR cudnn_graph.h
          HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
find_library(CuDNN_LIBRARY NAMES cudnn libcudnn.so.9
             HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CUDAToolkit_BIN_DIR}/.. PATH_SUFFIXES lib64 lib)
find_path(CuDNN_FRONTEND_DIR cudnn_frontend.h
          HINTS ${CUDNN_FRONTEND_ROOT} ENV CUDNN_FRONTEND_ROOT ${PROJECT_SOURCE_DIR}/.deps/cudnn-frontend
          PATH_SUFFIXES include)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(CuDNN REQUIRED_VARS CuDNN_LIBRARY CuDNN_INCLUDE_DIR CuDNN_FRONTEND_DIR)
