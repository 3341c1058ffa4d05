from dataclasses import dataclass
@dataclass
class TextureSettings: pass
class TextureNetwork: pass
