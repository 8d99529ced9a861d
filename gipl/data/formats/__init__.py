"""One parser per label format. They only parse: `gipl.data.clean` repairs."""
