# The members that every layer has are described here once, for Doxygen.
s|^  static constexpr std::size_t input_width|/** The values in a row of the input. */&|
s|^  static constexpr std::size_t output_width|/** The values in a row of the output. */&|
s|^  static constexpr void visit|/** Shows the parameters, settings and parts: see gatefold::Layer. */&|
s|^  void plan\((\[\[maybe_unused\]\] )?Plan|/** Declares the scratch and caches: see gatefold::Plan. */&|
s|^  static constexpr Traits<|/** See gatefold::Traits. */&|
s|^  \[\[nodiscard\]\] (static )?(constexpr )?Sizes sizes\(|/** The real sizes: see gatefold::Sizes. */&|
