"""The plain, frozen types that cross packages."""
