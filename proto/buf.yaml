version: v2
lint:
  use:
    - STANDARD
  # Between nodes and on disk, the formats carry their own versions and a zero has a meaning.
  ignore_only:
    PACKAGE_VERSION_SUFFIX:
      - stratalog/internal
    ENUM_ZERO_VALUE_SUFFIX:
      - stratalog/internal
