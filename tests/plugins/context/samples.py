"""The smallest real PDF and docx files."""

from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile


def pdf(*pages):
    """Each page is a list of lines."""
    kids = " ".join(f"{4 + 2 * number} 0 R" for number in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
    ]
    for lines in pages:
        content = "BT /F1 12 Tf 14 TL 72 720 Td " + " ".join(f"({line}) Tj T*" for line in lines) + " ET"
        page = "/Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Resources << /Font << /F1 3 0 R >> >>"
        objects.append(f"<< {page} /Contents {len(objects) + 2} 0 R >>")
        objects.append(f"<< /Length {len(content)} >>\nstream\n{content}\nendstream")
    text, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    trailer = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R >>\nstartxref\n{len(text)}\n%%EOF"
    return (text + table + trailer).encode("cp1252")


def paragraph(text, style="Normal"):
    return f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>'


PICTURE = (
    '<w:p><w:r><w:drawing><wp:inline><wp:docPr descr="Logo"/><a:graphic><a:graphicData><pic:pic><pic:blipFill>'
    '<a:blip r:embed="logo"/></pic:blipFill></pic:pic></a:graphicData></a:graphic></wp:inline></w:drawing></w:r></w:p>'
)


def docx(*parts):
    schemas = "http://schemas.openxmlformats.org"
    namespaces = (
        f'xmlns:w="{schemas}/wordprocessingml/2006/main" xmlns:r="{schemas}/officeDocument/2006/relationships" '
        f'xmlns:wp="{schemas}/drawingml/2006/wordprocessingDrawing" xmlns:a="{schemas}/drawingml/2006/main" '
        f'xmlns:pic="{schemas}/drawingml/2006/picture"'
    )
    relationships = (
        f'<Relationships xmlns="{schemas}/package/2006/relationships">'
        '<Relationship Id="logo" Type="image" Target="media/logo.png"/></Relationships>'
    )
    with ZipFile(file := BytesIO(), "w", ZIP_DEFLATED) as archive:
        archive.writestr(
            "word/document.xml", f"<w:document {namespaces}><w:body>{''.join(parts)}</w:body></w:document>"
        )
        archive.writestr("word/_rels/document.xml.rels", relationships)
        archive.writestr("word/media/logo.png", b"\x89PNG" * 1000)
    return file.getvalue()
