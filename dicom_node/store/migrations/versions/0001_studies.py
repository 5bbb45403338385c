"""Studies, their images, reports and deliveries, and the audit trail."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
WORD = sa.String(32)


def upgrade() -> None:
    op.create_table(
        "audit",
        sa.Column("id", NUMBER, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("study_id", NUMBER),
        sa.Column("detail", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_audit_actor", "audit", ["actor"])
    op.create_index("ix_audit_study_id", "audit", ["study_id"])
    op.create_table(
        "heartbeats",
        sa.Column("node", sa.Text, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("node"),
    )
    op.create_table(
        "studies",
        sa.Column("id", NUMBER, nullable=False),
        sa.Column("uid", sa.Text, nullable=False),
        sa.Column("received_at", sa.DateTime, nullable=False),
        sa.Column("search_text", sa.Text, nullable=False),
        sa.Column("backfill", sa.Boolean, nullable=False),
        sa.Column("local", sa.Boolean, nullable=False),
        sa.Column("overflowed", sa.Boolean, nullable=False),
        sa.Column("purged_at", sa.DateTime),
        sa.Column("revision", NUMBER, nullable=False),
        sa.Column("state", WORD),
        sa.Column("hold", WORD),
        sa.Column("twin_id", NUMBER),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("result", WORD),
        sa.Column("urgency", WORD),
        sa.Column("right_grade", NUMBER),
        sa.Column("right_dme_risk", NUMBER),
        sa.Column("left_grade", NUMBER),
        sa.Column("left_dme_risk", NUMBER),
        sa.Column("model_result", WORD),
        sa.Column("model_right_grade", NUMBER),
        sa.Column("model_left_grade", NUMBER),
        sa.Column("signed_by", sa.Text),
        sa.Column("signed_at", sa.DateTime),
        sa.Column("delivery_state", WORD),
        sa.Column("analyse_at", sa.DateTime),
        sa.Column("settle_at", sa.DateTime),
        sa.Column("publish_at", sa.DateTime),
        sa.Column("failures", NUMBER, nullable=False),
        sa.Column("fault", sa.Text),
        sa.Column("patient_id", sa.Text, nullable=False),
        sa.Column("issuer", sa.Text, nullable=False),
        sa.Column("patient_name", sa.Text, nullable=False),
        sa.Column("birth_date", sa.Text, nullable=False),
        sa.Column("sex", sa.Text, nullable=False),
        sa.Column("accession", sa.Text, nullable=False),
        sa.Column("study_date", sa.Text, nullable=False),
        sa.Column("study_time", sa.Text, nullable=False),
        sa.Column("camera", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("uid"),
    )
    op.create_index("ix_studies_by_patient", "studies", ["patient_id", "issuer"])
    op.create_index(
        "ix_studies_by_priority",
        "studies",
        ["priority", "received_at", "id", "state", "result", "delivery_state", "search_text"],
    )
    op.create_index(
        "ix_studies_by_state",
        "studies",
        ["state", "priority", "received_at", "id", "result", "delivery_state", "search_text"],
    )
    op.create_index("ix_studies_fault", "studies", ["fault"])
    op.create_index("ix_studies_publish_at", "studies", ["publish_at"])
    op.create_index("ix_studies_received_at", "studies", ["received_at"])
    op.create_index("ix_studies_settle_at", "studies", ["settle_at"])
    op.create_index(
        "ix_studies_to_analyse",
        "studies",
        ["backfill", "analyse_at"],
        sqlite_where=sa.text("analyse_at IS NOT NULL"),
        postgresql_where=sa.text("analyse_at IS NOT NULL"),
    )
    op.create_index("ix_studies_twin_id", "studies", ["twin_id"])
    op.create_table(
        "images",
        sa.Column("id", NUMBER, nullable=False),
        sa.Column("study_id", NUMBER, nullable=False),
        sa.Column("sop_uid", sa.Text, nullable=False),
        sa.Column("series_uid", sa.Text, nullable=False),
        sa.Column("pixel_digest", sa.Text),
        sa.Column("eye", WORD),
        sa.Column("path", sa.Text, nullable=False),
        sa.Column("caller", sa.Text, nullable=False),
        sa.Column("received_at", sa.DateTime, nullable=False),
        sa.Column("analysed", sa.Boolean, nullable=False),
        sa.Column("excluded", WORD),
        sa.Column("purged", sa.Boolean, nullable=False),
        sa.Column("patient_id", sa.Text, nullable=False),
        sa.Column("issuer", sa.Text, nullable=False),
        sa.Column("patient_name", sa.Text, nullable=False),
        sa.Column("birth_date", sa.Text, nullable=False),
        sa.Column("sex", sa.Text, nullable=False),
        sa.Column("accession", sa.Text, nullable=False),
        sa.Column("study_date", sa.Text, nullable=False),
        sa.Column("study_time", sa.Text, nullable=False),
        sa.Column("camera", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(
            ["study_id"],
            ["studies.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_images_pixel_digest", "images", ["pixel_digest"])
    op.create_index("ix_images_sop_uid", "images", ["sop_uid"])
    op.create_index("ix_images_study_id", "images", ["study_id"])
    op.create_table(
        "versions",
        sa.Column("id", NUMBER, nullable=False),
        sa.Column("study_id", NUMBER, nullable=False),
        sa.Column("number", NUMBER, nullable=False),
        sa.Column("status", WORD, nullable=False),
        sa.Column("issued_at", sa.DateTime, nullable=False),
        sa.Column("photo_ids", sa.LargeBinary, nullable=False),
        sa.Column("findings", sa.LargeBinary, nullable=False),
        sa.Column("model_findings", sa.LargeBinary, nullable=False),
        sa.Column("clinician", sa.Text),
        sa.Column("corrections", sa.LargeBinary, nullable=False),
        sa.Column("institution", sa.Text, nullable=False),
        sa.Column("uid", sa.Text),
        sa.Column("files", sa.LargeBinary),
        sa.ForeignKeyConstraint(
            ["study_id"],
            ["studies.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("study_id", "number"),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", NUMBER, nullable=False),
        sa.Column("study_id", NUMBER, nullable=False),
        sa.Column("version_id", NUMBER, nullable=False),
        sa.Column("destination", sa.Text, nullable=False),
        sa.Column("state", WORD, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("due_at", sa.DateTime),
        sa.Column("tried_at", sa.DateTime),
        sa.Column("attempts", NUMBER, nullable=False),
        sa.Column("cause", sa.Text),
        sa.Column("detail", sa.Text),
        sa.ForeignKeyConstraint(
            ["study_id"],
            ["studies.id"],
        ),
        sa.ForeignKeyConstraint(
            ["version_id"],
            ["versions.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("version_id", "destination"),
    )
    op.create_index("ix_deliveries_by_state", "deliveries", ["state", "destination", "tried_at"])
    op.create_index("ix_deliveries_due", "deliveries", ["destination", "due_at"])
    op.create_index("ix_deliveries_study_id", "deliveries", ["study_id"])
    op.create_table(
        "photos",
        sa.Column("id", NUMBER, nullable=False),
        sa.Column("image_id", NUMBER, nullable=False),
        sa.Column("frame", NUMBER, nullable=False),
        sa.Column("current", sa.Boolean, nullable=False),
        sa.Column("status", WORD, nullable=False),
        sa.Column("findings", sa.LargeBinary, nullable=False),
        sa.Column("algorithm", sa.LargeBinary, nullable=False),
        sa.Column("analysed_at", sa.DateTime, nullable=False),
        sa.ForeignKeyConstraint(
            ["image_id"],
            ["images.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_photos_image_id", "photos", ["image_id"])
